"""Running on Ray: the cluster, Ray Data, Ray Train and Ray Tune."""
