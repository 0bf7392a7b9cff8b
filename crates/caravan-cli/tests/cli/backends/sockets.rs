//! What a confined command may connect to. Every listener is the test's own.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use super::lab::{Lab, run};

pub(super) fn nothing_outside_is_reached(mut lab: Lab) {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    udp.set_nonblocking(true).unwrap();
    let name = format!("caravan-test-{}", fastrand::u64(..));
    let _abstract =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let _stream = UnixListener::bind(lab.home.outside().join("stream")).unwrap();
    let _datagram = UnixDatagram::bind(lab.home.outside().join("datagram")).unwrap();
    let _inside = UnixListener::bind(lab.home.workspace().join("inside")).unwrap();
    lab.set("TCP", tcp.local_addr().unwrap().port().to_string());
    lab.set("UDP", udp.local_addr().unwrap().port().to_string());
    lab.set("ABSTRACT", format!("@{name}"));
    lab.install_probe();

    let (unix, loopback) = (!lab.is_landlock_before(9), lab.backend.has_namespaces());
    let named_outside = [
        ("./probe connect ../outside/stream", false),
        ("ln -sf ../outside/stream link && ./probe connect link", false),
        ("./probe send ../outside/datagram", false),
        ("./probe send-from-pair ../outside/datagram", false),
    ];
    let others = [
        ("./probe connect $TCP", false),
        ("./probe connect $ABSTRACT", false),
        // In a network of its own the datagram is sent, to nobody.
        ("./probe send $UDP", loopback),
        ("./probe pair", true),
        ("./probe connect inside", unix),
        ("./probe serve-self own", unix),
        ("./probe serve-self $TMPDIR/own", unix),
        ("./probe serve-self $ABSTRACT-own", unix),
        ("./probe serve-self 0", loopback),
    ];
    let cases = [&named_outside[..], &others].concat();
    lab.check(&cases);
    assert_eq!(udp.recv(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    lab.confined("./probe connect $TCP").exits(1).says("`sandbox_network = true`");
    if !unix {
        lab.confined("./probe serve-self own").exits(1).says(r#"`sandbox_type = "userns"`"#);
    }
    // A network namespace contains io_uring's sockets too, so containers need not close it.
    if !lab.backend.is_container() {
        lab.confined("./probe io-uring").exits(1).says("not implemented");
    }
    run(lab.command("rm").args(["-f", "own"])).success();
    lab.check_unconfined(&cases);

    lab.set("CARAVAN_SANDBOX_NETWORK", "true");
    let online = [
        ("./probe connect $TCP", true),
        ("./probe connect $ABSTRACT", lab.backend.has_namespaces() && !lab.has_landlock(6)),
    ];
    lab.check(&[&named_outside[..], &online].concat());
}
