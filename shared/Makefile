# `sam build` calls this to make the layer.
build-SharedLayer:
	python3.13 build_layer.py "$(ARTIFACTS_DIR)/python"
