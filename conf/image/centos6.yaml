# CentOS 6.10's glibc, with a shell and the libraries that the frameworks link to.
kind: sysroot
glibc: "2.12"
packages: ["sysroot_linux-64 ==2.12 he073ed8_17", bash, coreutils, gawk, grep, libgomp, libstdcxx-ng, libzlib]
