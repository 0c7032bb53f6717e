"""Kafka, Redis, Prometheus and files, behind the protocols that the runtime uses."""
