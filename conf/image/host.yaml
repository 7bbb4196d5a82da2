kind: host
