engine: zero3
ranks: 2
