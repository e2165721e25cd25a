//! Where an object's controller says that it is served.

use kvtls_core::{api::Untyped, source::Address};

/// From the status of an Ingress or a Gateway. They have no port.
pub(super) fn of(stored: &Untyped) -> Vec<Address> {
    let lists = [
        &stored.status["loadBalancer"]["ingress"],
        &stored.status["addresses"],
    ];
    let entries = lists
        .into_iter()
        .filter_map(|list| list.as_array())
        .flatten();
    let hosts = entries.filter_map(|entry| {
        ["ip", "hostname", "value"]
            .iter()
            .find_map(|field| entry[field].as_str())
    });
    let addresses = hosts.filter_map(|host| host.parse::<Address>().ok());
    addresses.filter(|address| address.port.is_none()).collect()
}
