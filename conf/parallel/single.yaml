engine: single
ranks: 1
