# centos7 with the libstdc++ of GCC 4.8.5, the release that CentOS 7 ships. This build of it is conda-forge's.
kind: sysroot
glibc: "2.17"
# A later gawk would bring a current libstdc++ with it.
packages: ["sysroot_linux-64 ==2.17 h0157908_18", "libgcc ==4.8.5", "gawk ==5.1.0", bash, coreutils, grep, libzlib]
