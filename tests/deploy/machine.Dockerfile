# A plain machine for the guide: Python, PyTorch, SSH and a clone, with no Hedgerow installed.
ARG PYTHON_IMAGE=python:3.12-slim
FROM ${PYTHON_IMAGE}
RUN pip install --quiet uv && uv pip install --quiet --system --torch-backend=cpu torch torchvision
RUN apt-get update -qq && apt-get install -qq --no-install-recommends openssh-server >/dev/null \
 && mkdir -p /run/sshd && ssh-keygen -q -N '' -t ed25519 -f /root/.ssh/id_ed25519 \
 && cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys \
 && echo 'StrictHostKeyChecking accept-new' > /root/.ssh/config
COPY . /root/hedgerow
WORKDIR /root
CMD ["/usr/sbin/sshd", "-D"]
