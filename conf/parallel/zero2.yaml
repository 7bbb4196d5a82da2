engine: zero2
ranks: 2
