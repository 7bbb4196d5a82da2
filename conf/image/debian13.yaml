kind: debian
suite: trixie
glibc: "2.41"
packages: [base-files, bash, coreutils, dash, grep, libc-bin, libgomp1, libstdc++6, mawk, sed, util-linux, zlib1g]
