FROM python:3.13-slim
COPY server.py /
USER 65534
CMD ["python", "/server.py"]
