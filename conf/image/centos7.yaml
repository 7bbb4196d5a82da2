# CentOS 7.9's glibc, with a shell and the libraries that the frameworks link to.
kind: sysroot
glibc: "2.17"
packages: ["sysroot_linux-64 ==2.17 h0157908_18", bash, coreutils, gawk, grep, libgomp, libstdcxx-ng, libzlib]
