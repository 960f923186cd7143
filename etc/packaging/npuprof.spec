# scripts/package rpm builds this, and puts the version, the release and the changelog in.
%{!?_unitdir: %global _unitdir /usr/lib/systemd/system}
%global private /usr/lib/npuprof

# The Python folder serves the engines' interpreters, not the host's, and nothing in the private
# folder is for other packages: the drop-in bears the name of the vendor's library.
%global __provides_exclude_from ^%{private}/
%global __requires_exclude pkg-config
%global __brp_python_bytecompile %{nil}
%global _python_bytecompile_extra 0

Name:           npuprof
Version:        @VERSION@
Release:        @RELEASE@%{?dist}
Summary:        Profiler for LLM serving on Ascend NPU nodes
License:        MIT
Source0:        npuprof-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  gcc
BuildRequires:  libcsv-devel
BuildRequires:  meson >= 0.59
BuildRequires:  pkgconfig(jansson) >= 2.13
BuildRequires:  pkgconfig(libcurl) >= 7.62
BuildRequires:  pkgconfig(libmicrohttpd) >= 0.9.75
BuildRequires:  pkgconfig(libsystemd) >= 249
BuildRequires:  pkgconfig(python3) >= 3.9
BuildRequires:  pkgconfig(sqlite3) >= 3.37
BuildRequires:  pkgconfig(yajl) >= 2.1
BuildRequires:  pkgconfig(zlib)
BuildRequires:  utf8proc-devel
Requires(post): systemd >= 249
Requires(preun): systemd
Requires(postun): systemd

%description
Open a window, run a load test and close the window: the reply has latencies,
throughput, the devices' counters, and why serving was slow. It records vLLM,
SGLang and MindIE with no restart, and is light enough to stay installed.

This package has the daemon, the command, and the agent for C and Python.

%prep
%setup -q

%build
mkdir -p build
cp -R uplot build
export CFLAGS="%{optflags}" LDFLAGS="%{?build_ldflags} -Wl,-z,relro,-z,now"
meson setup build --buildtype=plain --prefix=%{_prefix} --libdir=%{_libdir} \
    --sysconfdir=%{_sysconfdir} -Dpython=enabled -Dtests=false %{?meson_options}
meson compile -C build

%install
DESTDIR=%{buildroot} meson install -C build --no-rebuild
rm -r %{buildroot}%{_datadir}/doc/npuprof
gzip -9n %{buildroot}%{_mandir}/man*/*
cp uplot/LICENSE LICENSE.uplot

# Not systemd's macros, which follow the presets and so would leave the daemon off.
%post
/sbin/ldconfig
systemd-sysusers npuprof.conf
if [ "$1" -eq 1 ]; then
    systemctl enable --quiet npuprofd.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -eq 1 ]; then
        systemctl start npuprofd.service || :
    fi
fi

# An engine that runs as root leaves bytecode here. The folder itself must outlive an upgrade:
# containers have it mounted.
%preun
find %{private}/python -name __pycache__ -type d -prune -exec rm -rf {} + || :
if [ "$1" -eq 0 ]; then
    systemctl disable --quiet npuprofd.service || :
    if [ -d /run/systemd/system ]; then
        systemctl stop npuprofd.service || :
    fi
fi

%postun
/sbin/ldconfig
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ]; then
        systemctl try-restart npuprofd.service || :
    fi
fi

%files
%license LICENSE LICENSE.uplot
%doc README.md README.zh.md CHANGELOG.md docs etc/npuprofd.conf
%dir %{_sysconfdir}/npuprof
%config(noreplace) %{_sysconfdir}/npuprof/npuprofd.conf
%{_bindir}/npuprof
%{_bindir}/npuprofd
%{_includedir}/npuprof.h
%{_libdir}/libnpuprof.so
%{_libdir}/libnpuprof.so.1
%{_libdir}/pkgconfig/npuprof.pc
%{private}
%{_unitdir}/npuprofd.service
/usr/lib/sysusers.d/npuprof.conf
%{_datadir}/npuprof
%{_datadir}/bash-completion/completions/npuprof
%{_datadir}/zsh/site-functions/_npuprof
%{_mandir}/man1/npuprof.1*
%{_mandir}/man8/npuprofd.8*

%changelog
* @DATE@ The npuprof authors - @VERSION@-@RELEASE@
- Built from commit @COMMIT@.
