"""Fitting the camera models. Only `rebuild` and the networks under it need PyTorch."""
