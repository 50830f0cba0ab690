# fetch.sh RUNTIME ADDRESS FOLDER: has Apptainer make FOLDER/image.sif, and writes FOLDER/digest.
#
# A SIF file holds the time at which it was made, so its hash differs on each host. The digest is that of
# the image's configuration, which names each layer by its content, and which Podman calls the image's id.
# shellcheck shell=bash
set -e
runtime=$1 address=$2 folder=$3

# A cache of its own holds no other image's configuration. Unpacking may need more room than /tmp has.
mkdir -p "$folder/cache" "$folder/tmp"
export APPTAINER_CACHEDIR=$folder/cache SINGULARITY_CACHEDIR=$folder/cache
# Apptainer puts this path into a shell script unquoted.
if [[ $folder != *[^[:alnum:]/._-]* ]]; then
    export APPTAINER_TMPDIR=${APPTAINER_TMPDIR:-$folder/tmp} SINGULARITY_TMPDIR=${SINGULARITY_TMPDIR:-$folder/tmp}
fi
unset APPTAINER_DISABLE_CACHE SINGULARITY_DISABLE_CACHE
"$runtime" pull "$folder/image.sif" "$address"

configurations=()
for blob in "$folder"/cache/cache/blob/blobs/sha256/*; do
    [[ -f $blob && $(head -c 1 "$blob" | tr -d '\0') == '{' ]] || continue
    ! grep -q '"diff_ids"' "$blob" || configurations+=("${blob##*/}")
done
if ((${#configurations[@]} == 1)); then
    digest=${configurations[0]}
else
    digest=$(sha256sum <"$folder/image.sif") # it came as a SIF file, from oras:// or library://
fi
echo "sha256:${digest:0:64}" >"$folder/digest"
rm -rf "$folder/cache" "$folder/tmp"
