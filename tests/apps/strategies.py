from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg

private = DifferentialPrivacyServerSideFixedClipping(FedAvg(), 0.001, 5.0, num_sampled_clients=4)
