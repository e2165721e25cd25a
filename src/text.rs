//! Keeps text from outside as text: short, on one line, and unable to drive a terminal.

use std::{
    error::Error,
    io::{self, Read},
};

pub(crate) use kvtls_x509::text::{is_unprintable, listed, printable, quoted, shorten};

pub(crate) const MAX_FILE: usize = 64 << 20;

pub(crate) fn read_bytes(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes)? > MAX_FILE {
        return Err(io::Error::other("it is over the limit of 64 MiB"));
    }
    Ok(bytes)
}

/// A user's file as text. A byte order mark says when it is UTF-16, as PowerShell writes.
pub(crate) fn read(file: impl Read) -> io::Result<String> {
    let bytes = read_bytes(file)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text
        .find('\0')
        .or(text.find('\u{fffd}').filter(|_| is_malformed))
    {
        Some(at) => Err(io::Error::other(format!(
            "line {} is not UTF-8 text, so save it as that",
            text[..at].split('\n').count()
        ))),
        None => Ok(text.into_owned()),
    }
}

/// The start of another system's message. It stops before anything that could be an encoded key or token.
pub(crate) fn excerpt(message: &str) -> String {
    const BLOB: usize = 40;
    let is_encoded = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let blob = message
        .as_bytes()
        .windows(BLOB)
        .position(|window| window.iter().all(is_encoded));
    shorten(
        &printable(message[..blob.unwrap_or(message.len())].trim_end()),
        400,
    )
}

/// An error followed by its causes. Network errors keep the useful part at the bottom.
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    printable(&text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(
            printable("a\u{1b}[2J\r\n\u{9b}\u{202e}é"),
            r"a\u{1b}[2J\r\n\u{9b}\u{202e}é"
        );
    }

    #[test]
    fn an_excerpt_stops_before_a_key() {
        assert_eq!(
            excerpt(&format!("denied: tls.key is {} here", "LS0t".repeat(16))),
            "denied: tls.key is"
        );
    }

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(shorten("ééééé", 6), "é...");
        assert_eq!(shorten("ééé", 6), "ééé");
        assert_eq!(listed(&["a", "b", "c"], 2), "a, b and 1 more");
    }
}
