# `sam build` calls these to make the layers.
build-SharedLayer:
	python3.13 build_layer.py "$(ARTIFACTS_DIR)/python"

build-ExpressionsLayer:
	python3.13 build_layer.py "$(ARTIFACTS_DIR)/python" expressions

build-GrpcLayer:
	python3.13 build_layer.py "$(ARTIFACTS_DIR)/python" grpc
