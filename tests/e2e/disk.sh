#!/usr/bin/env bash
# Builds the kernel, initrd and disks that every virtual machine starts from, unless they are built already, and prints
# their folder. It is Debian 12 with systemd, containerd, crun, the kubelet on PATH, and the files of guest/. Needs root.
set -euo pipefail
shopt -s inherit_errexit
here=$(realpath "$(dirname "$0")")
cache=$(realpath -m "${CARGO_TARGET_DIR:-$here/../../target}/e2e")
kubelet=$(type -P kubelet)
packages=linux-image-amd64,systemd,systemd-sysv,udev,dbus,apparmor,containerd,runc,crun,containernetworking-plugins
packages+=,iptables,iproute2,procps,kmod,curl,busybox-static,e2fsprogs,xfsprogs,dmsetup,mdadm,systemd-timesyncd

# Debian's own initrd runs udev, which takes an emulated machine longer than the rest of its boot.
write_initrd() {
  local root=$1 files=$1/initrd module
  install -D "$root/bin/busybox" "$files/busybox"
  mkdir "$files/dev" "$files/root"
  {
    echo '#!/busybox sh'
    chroot "$root" modprobe --set-version "$(ls "$root/lib/modules")" --show-depends --all virtio_pci virtio_blk virtio_pmem nd_pmem ext4 |
      awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
      while read -r module; do cp "$root$module" "$files" && echo "/busybox insmod /${module##*/}"; done
    echo '/busybox mount -t devtmpfs dev /dev && /busybox mount -t ext4 /dev/vda /root'
    echo 'until [ -e /dev/pmem0 ]; do /busybox usleep 10000; done; /busybox mount -t ext4 -o ro,dax /dev/pmem0 /root/usr'
    echo 'exec /busybox switch_root /root /sbin/init'
  } >"$files/init"
  chmod +x "$files/init"
  (cd "$files" && find . | busybox cpio -o -H newc) >"$2"
  rm -r "$files"
}

build() {
  local folder=$1 root=$cache/root unit
  # Downloading and unpacking take minutes, so Debian is kept for as long as the packages stay the same.
  if [[ $(cat "$cache/debian.packages" 2>/dev/null) != "$packages" ]]; then
    rm -rf --one-file-system "$cache"/debian{,.packages}
    # In a mount namespace, so that an interrupted run leaves nothing mounted.
    INITRD=No unshare --mount debootstrap --variant=minbase --include="$packages" bookworm "$cache/debian" >/dev/null
    rm "$cache"/debian/var/cache/apt/archives/*.deb "$cache"/debian/etc/{hostname,resolv.conf}
    : >"$cache/debian/etc/machine-id"
    echo "$packages" >"$cache/debian.packages"
  fi
  rm -rf "$root" "$cache"/disk-*
  mkdir "$folder.partial"
  cp --archive --link "$cache/debian" "$root"
  cp --recursive --remove-destination "$here"/guest/* "$root"
  cp "$kubelet" "$root/usr/local/bin"
  chroot "$root" systemctl --quiet enable join.service kubelet.service shell.socket
  # The scenarios that need a time daemon switch it on.
  chroot "$root" systemctl --quiet disable systemd-timesyncd.service
  # These would only take the emulator's time. containerd loads its AppArmor profile by itself.
  for unit in {fstrim,e2scrub_all,apt-daily,apt-daily-upgrade,dpkg-db-backup}.timer \
    {apparmor,e2scrub_reap,getty-static,getty@tty1,serial-getty@ttyS0,modprobe@}.service \
    systemd-{binfmt,sysusers,random-seed,update-utmp,update-utmp-runlevel}.service; do
    ln -s /dev/null "$root/etc/systemd/system/$unit"
  done
  cp "$root"/boot/vmlinuz-* "$folder.partial/kernel"
  write_initrd "$root" "$folder.partial/initrd"
  # The machines map /usr as persistent memory. Its programs then keep their addresses over a reboot, so the emulator
  # need not translate them again, which would be most of a boot's time.
  mkfs.ext4 -q -b 4096 -O ^has_journal -d "$root/usr" "$folder.partial/usr" 1G
  rm -r "${root:?}"/usr/*
  mkfs.ext4 -q -E lazy_itable_init=0 -d "$root" "$folder.partial/disk" 8G
  rm -r "$root"
  mv "$folder.partial" "$folder"
}

folder=$cache/disk-$({ "$kubelet" --version && find "$0" "$here/guest" -type f -exec cat {} +; } | cksum | tr ' ' -)
if [[ ! -d $folder ]]; then
  echo "Building the machines' disk in $cache" >&2
  mkdir -p "$cache"
  build "$folder" >&2
fi
echo "$folder"
