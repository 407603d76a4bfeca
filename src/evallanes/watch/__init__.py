"""`run --watch`: reruns the trials that each edit affects."""
