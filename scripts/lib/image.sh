# shellcheck shell=bash
# Writes a one-layer image, in the format of `docker save`, from the files in ROOT.
#   write_image_archive ROOT NAME:TAG CONFIG_JSON OUTPUT
write_image_archive() {
  local root=$1 name=$2 config=$3 output=$4 parts arch digest
  # The same files give the same archive, whoever packs them and when.
  local pack=(tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner '--mode=u=rwX,go=rX')
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) arch=$(uname -m) ;;
  esac
  parts=$(mktemp -d)
  "${pack[@]}" --directory "$root" --file "$parts/layer.tar" .
  read -r digest _ < <(sha256sum "$parts/layer.tar")
  printf '{"os":"linux","architecture":"%s","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}\n' \
    "$arch" "$config" "$digest" >"$parts/config.json"
  printf '[{"RepoTags":["%s"],"Config":"config.json","Layers":["layer.tar"]}]\n' "$name" >"$parts/manifest.json"
  "${pack[@]}" --directory "$parts" manifest.json config.json layer.tar >"$output"
  rm -r "$parts"
}
