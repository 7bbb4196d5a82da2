engine: fsdp
ranks: 2
