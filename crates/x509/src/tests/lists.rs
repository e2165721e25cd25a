use testbed::revocation::{Authority, ListServer, P256};

use crate::{
    Certificate, Trust,
    crl::{Answer, List},
};

#[test]
fn no_change_to_a_list_gets_it_believed_or_causes_a_panic() {
    let issuer = Authority::root("root", P256, &ListServer::start());
    let leaf = issuer.issue(&["shop.example.com"]);
    issuer.pad(3);
    issuer.revoke(leaf.der(), "keyCompromise");
    let list = issuer.list("", "");
    let now = jiff::Timestamp::try_from(testbed::pki::start()).unwrap()
        + jiff::SignedDuration::from_hours(5);
    let info = Certificate::read(&leaf.pem())
        .unwrap()
        .chain
        .check(&Trust::default(), now);
    let lookup = &*info.lookups[0];
    let answer = |bytes: &[u8]| List::read(bytes, [lookup].into_iter())?.answer(lookup, now);
    let truth = answer(&list).unwrap();
    assert!(matches!(truth, Answer::Revoked(_)));

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut changed = list.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..changed.len());
            match random.u8(..4) {
                0 => changed.truncate(at + 1),
                1 => changed.insert(at, random.u8(..)),
                _ => changed[at] = random.u8(..),
            }
        }
        assert!(
            answer(&changed).ok().is_none_or(|answer| answer == truth),
            "{changed:02x?}"
        );
    }
}
