//! Machines unlike the one that runs the tests, made in a private namespace.

use super::lab::Lab;
use super::{Backend, NEWEST};

const ON_THE_HOST: [Backend; 5] = [
    Backend::Layered(NEWEST),
    Backend::Landlock(NEWEST),
    Backend::Userns,
    Backend::OldUserns,
    Backend::Bwrap,
];

/// Copies of `/dev/zero` stand in for a GPU, an InfiniBand card and a disk.
const NODE: &str = "
    cd ../outside; mkdir -p dev; mount -t tmpfs -o mode=755 none dev; mkdir dev/infiniband dev/shm dev/pts
    bind() { touch dev/$2; mount --bind /dev/$1 dev/$2; }
    for name in null zero full random urandom tty; do bind $name $name; done
    for name in nvidia0 infiniband/uverbs0 sda; do bind zero $name; done
    mount --rbind dev /dev; cd ../work";

#[test]
fn gpus_and_infiniband_are_open_and_disks_are_not() {
    for backend in ON_THE_HOST {
        let Some(lab) = Lab::new(backend).and_then(|lab| lab.on_machine(NODE)) else { continue };
        lab.check(&[
            ("echo x 1<>/dev/nvidia0 && test -c /dev/nvidia0", true),
            ("echo x 1<>/dev/infiniband/uverbs0 && test -c /dev/infiniband/uverbs0", true),
            // Landlock goes by inode, and so takes this stand-in for /dev/zero.
            ("head -c 1 /dev/sda", matches!(backend, Backend::Landlock(_))),
        ]);
    }
}

const MOUNTS: &str = "
    mkdir -p '../outside/my scratch' data
    mount -t tmpfs -o nosuid,nodev,noexec,noatime none '../outside/my scratch'
    echo x >'../outside/my scratch/input'
    mount -t tmpfs none data
    mkdir -p archive; mount -t tmpfs none archive; mount -o remount,bind,ro archive
    mount -t tmpfs none /dev/shm; mkdir /dev/shm/job; export TMPDIR=/dev/shm/job";

#[test]
fn other_file_systems_follow_the_boundary() {
    for mut lab in
        ON_THE_HOST.into_iter().filter_map(|backend| Lab::new(backend)?.on_machine(MOUNTS))
    {
        // The tool cache is inside a secret, and the temporary directory inside /dev.
        lab.write("../home/.cache/token", "classified");
        lab.set("CARAVAN_SECRET_PATHS", "~/.cache");
        lab.check(&[
            ("cat '../outside/my scratch/input'", true),
            ("echo x >'../outside/my scratch/output'", false),
            (
                "chmod 777 '../outside/my scratch/input'",
                matches!(lab.backend, Backend::Landlock(_)),
            ),
            ("echo x >data/output", true),
            ("echo x >archive/output", false),
            ("echo x >$TMPDIR/file && echo $TMPDIR | grep ^/dev/shm/job/", true),
            ("mkdir $PIP_CACHE_DIR", true),
            ("cat ../home/.cache/token", false),
        ]);
        assert!(lab.home.has("../home/.cache/caravan/tools/pip"));
    }
}

#[test]
fn userns_still_denies_the_network_where_network_namespaces_are_off() {
    let forbid = "echo 0 >/proc/sys/user/max_net_namespaces";
    let Some(mut lab) = Lab::new(Backend::Userns).and_then(|lab| lab.on_machine(forbid)) else {
        return;
    };
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    lab.set("TCP", listener.local_addr().unwrap().port().to_string());
    lab.install_probe();
    let cases = [("echo x >file", true), ("./probe connect $TCP", false)];
    lab.check(&cases);
    lab.check_unconfined(&cases);
}
