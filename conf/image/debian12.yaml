kind: debian
suite: bookworm
glibc: "2.36"
packages: [base-files, bash, coreutils, dash, grep, libc-bin, libgomp1, libstdc++6, mawk, sed, util-linux, zlib1g]
