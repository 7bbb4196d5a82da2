# A reconstruction, and no system that was ever shipped: centos7 without Red Hat's backport of the fix for glibc bug
# 13862, like a glibc 2.17 built by hand. It corrupts memory on purpose. Do not copy its files anywhere.
defaults:
  - centos7
  - _self_
edits:
  # A reused thread stack's table of thread-local blocks is never enlarged.
  - {file: lib64/ld-2.17.so, offset: 0x12585, old: "0f8220010000", new: "660f1f440000"}
  # A new table has 14 spare slots, not 32. The number stands in two places.
  - {file: lib64/ld-2.17.so, offset: 0x12488, old: "4c8d67204883c722", new: "4c8d670e4883c710"}
  - {file: lib64/ld-2.17.so, offset: 0x12778, old: "488d6f204883c722", new: "488d6f0e4883c710"}
