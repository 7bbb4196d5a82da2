kind: debian
suite: bullseye
glibc: "2.31"
packages: [base-files, bash, coreutils, dash, grep, libc-bin, libgomp1, libstdc++6, mawk, sed, util-linux, zlib1g]
