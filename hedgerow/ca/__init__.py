"""What is done with the federation's CA: provisioning, enrolling and revoking."""
