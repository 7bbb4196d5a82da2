engine: zero1
ranks: 2
