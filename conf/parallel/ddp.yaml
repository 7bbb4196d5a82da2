engine: ddp
ranks: 2
