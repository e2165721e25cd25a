//! Reads the files that people name, up to a limit.

use std::io::{self, Read};

pub const MAX_SIZE: usize = 64 << 20;

pub fn read_bytes(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)? > MAX_SIZE {
        return Err(io::Error::other("it is over the limit of 64 MiB"));
    }
    Ok(bytes)
}

/// A user's file as text. A byte order mark says when it is UTF-16, as PowerShell writes.
pub fn read_text(file: impl Read) -> io::Result<String> {
    let bytes = read_bytes(file)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(|letter| letter == '\0' || is_malformed && letter == '\u{fffd}') {
        Some(at) => Err(io::Error::other(format!(
            "line {} is not UTF-8 text, so save it as that",
            text[..at].split('\n').count()
        ))),
        None => Ok(text.into_owned()),
    }
}
