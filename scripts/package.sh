#!/usr/bin/env bash
# The work of `make install` and `make dist`. BINARY is a build for this machine, which prints the completions.
#
#   package.sh install BINARY PREFIX
#   package.sh dist BINARY VERSION OS/ARCH...
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

fail() { echo "package.sh: $*" >&2; exit 1; }

# put MODE SOURCE TARGET replaces even a binary that is running.
put() { mkdir -p "$(dirname "$3")" && install -m "$1" "$2" "$3"; }

completion() { mkdir -p "$(dirname "$2")" && "$native" completion "$1" >"$2"; }

# lay_out BINARY PREFIX OS makes the tree that an installation, an archive and a package all hold.
lay_out() {
	local file
	put 755 "$1" "$2/bin/outbox-relay"
	completion bash "$2/share/bash-completion/completions/outbox-relay"
	completion zsh "$2/share/zsh/site-functions/_outbox-relay"
	completion fish "$2/share/fish/vendor_completions.d/outbox-relay.fish"
	[ "$3" != linux ] || put 644 deploy/systemd/outbox-relay@.service "$2/lib/systemd/system/outbox-relay@.service"
	shopt -s nullglob
	for file in README* CHANGELOG* LICENSE* config.example* docs/*.* deploy/helm/monitoring/*; do
		put 644 "$file" "$2/share/doc/outbox-relay/$file"
	done
}

# deb BINARY ARCH
deb() {
	local root=$work/deb-$2 deb_version
	# Debian sorts a ~ before the release that it leads up to.
	deb_version=$(tr - '~' <<<"$version")
	lay_out "$1" "$root/usr" linux
	# Debian's zsh looks elsewhere under /usr than under /usr/local.
	mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
	mkdir "$root/DEBIAN"
	cat >"$root/DEBIAN/control" <<-EOF
		Package: outbox-relay
		Version: $deb_version
		Architecture: $2
		Maintainer: ${MAINTAINER:-outbox-relay maintainers}
		Installed-Size: $(du -sk "$root/usr" | cut -f1)
		Recommends: ca-certificates
		Section: database
		Priority: optional
		Description: relay from a Postgres outbox table to Kafka
		 Publishes each committed row of an outbox table to Kafka, in order per key.
	EOF
	dpkg-deb --root-owner-group -Zgzip --build "$root" "dist/outbox-relay_${deb_version}_$2.deb" >/dev/null
}

# release OS ARCH
release() {
	local name=outbox-relay_${version}_$1_$2 owner=(--owner=0 --group=0)
	[[ $(tar --version) == *GNU* ]] || owner=(--uid=0 --gid=0)
	GOOS=$1 GOARCH=$2 make --no-print-directory build VERSION="$version" BINARY="$work/$name.bin"
	lay_out "$work/$name.bin" "$work/$name" "$1"
	tar -C "$work" "${owner[@]}" --numeric-owner -czf "dist/$name.tar.gz" "$name"
	[ "$1" != linux ] || deb "$work/$name.bin" "$2"
}

dist() {
	local platform sum=(sha256sum)
	[[ $version =~ ^[0-9][0-9A-Za-z.+-]*$ ]] || fail "VERSION is '$version': write it like 1.2.0 or 1.2.0-rc.1"
	[ $# -gt 0 ] || fail "PLATFORMS is empty: name some, such as linux/amd64"
	for platform; do
		[[ $platform =~ ^(linux|darwin)/(amd64|arm64)$ ]] || fail "PLATFORMS has '$platform': use linux or darwin, a slash, and amd64 or arm64"
		[[ $platform != linux/* ]] || type -P dpkg-deb >/dev/null || fail "dpkg-deb is missing: install dpkg"
	done
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	rm -rf dist && mkdir dist
	for platform; do release "${platform%/*}" "${platform#*/}"; done
	type -P sha256sum >/dev/null || sum=(shasum -a 256)
	(cd dist && "${sum[@]}" outbox-relay_* >SHA256SUMS && cat SHA256SUMS)
}

native=${2:-}
case ${1:-} in
install) lay_out "$native" "$3" "$(go env GOOS)" ;;
dist) version=$3 && dist "${@:4}" ;;
*) fail "run make install or make dist" ;;
esac
