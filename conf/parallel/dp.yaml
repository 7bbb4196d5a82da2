engine: dp
ranks: 2 # devices, all driven by one process
