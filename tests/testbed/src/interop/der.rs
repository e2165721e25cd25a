//! Just enough ASN.1 to write certificates that no library would.

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BITS: u8 = 0x03;
pub const OCTETS: u8 = 0x04;
pub const NULL: &[u8] = &[5, 0];
pub const UTF8: u8 = 0x0c;
pub const NUMERIC: u8 = 0x12;
pub const PRINTABLE: u8 = 0x13;
pub const TELETEX: u8 = 0x14;
pub const IA5: u8 = 0x16;
pub const UTC_TIME: u8 = 0x17;
pub const GENERALIZED_TIME: u8 = 0x18;
pub const VISIBLE: u8 = 0x1a;
pub const UNIVERSAL: u8 = 0x1c;
pub const BMP: u8 = 0x1e;
pub const SET: u8 = 0x31;
// The types of a general name.
pub const MAIL: u8 = 0x81;
pub const DNS: u8 = 0x82;
pub const DIRECTORY: u8 = 0xa4;
pub const URI: u8 = 0x86;
pub const ADDRESS: u8 = 0x87;

pub fn item(tag: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let contents = contents.as_ref();
    let [high, low] = u16::try_from(contents.len()).unwrap().to_be_bytes();
    let length = match contents.len() {
        0..128 => vec![low],
        128..256 => vec![0x81, low],
        _ => vec![0x82, high, low],
    };
    [&[tag], &length[..], contents].concat()
}

pub fn sequence(items: &[&[u8]]) -> Vec<u8> {
    item(0x30, items.concat())
}

/// `[number]` around other items.
pub fn tagged(number: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    item(0xa0 + number, contents)
}

pub fn oid(dotted: &str) -> Vec<u8> {
    let arcs: Vec<u32> = dotted.split('.').map(|arc| arc.parse().unwrap()).collect();
    let mut bytes = Vec::new();
    for arc in [40 * arcs[0] + arcs[1]].iter().chain(&arcs[2..]) {
        let higher = (1..5)
            .rev()
            .map(|place| arc >> (7 * place))
            .filter(|part| *part > 0);
        bytes.extend(
            higher
                .map(|part| part as u8 | 0x80)
                .chain([*arc as u8 & 0x7f]),
        );
    }
    item(6, bytes)
}

/// A distinguished name that is one common name, in this string type.
pub fn name(tag: u8, text: impl AsRef<[u8]>) -> Vec<u8> {
    sequence(&[&item(SET, sequence(&[&oid("2.5.4.3"), &item(tag, text)]))])
}
