# CUDA 12.6 with NVRTC and its headers, and TensorRT 10.3.
FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0

COPY . /usr/src/ringsight
# A fixed id, so that the host can give it a key file.
RUN useradd --no-log-init --uid 5590 --user-group --home-dir /var/lib/ringsight \
        --shell /usr/sbin/nologin ringsight \
    && /usr/src/ringsight/deploy/install.sh --image --cuda 12 \
    && rm -rf /var/lib/apt/lists/*

ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=all \
    XDG_CACHE_HOME=/var/cache/ringsight \
    CUDA_CACHE_PATH=/var/cache/ringsight/cuda \
    ORT_DISABLE_TELEMETRY=1 \
    PYTHONFAULTHANDLER=1
USER 5590:5590
VOLUME ["/var/cache/ringsight", "/var/lib/ringsight"]
ENTRYPOINT ["/opt/ringsight/bin/ringsight"]
CMD ["run", "/etc/ringsight/ringsight.toml"]
