//! Reads manifests from files, folders and standard input, as kubectl would understand them.

use std::{
    collections::HashMap,
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
    rc::Rc,
};

use kvtls_core::{
    api::Metadata,
    text::{self, quoted},
};
use kvtls_io::file;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use serde_saphyr::{Spanned, budget, options};

use crate::Failure;

/// What one file may grow to as its aliases are expanded.
const MAX_EXPANDED: usize = 2 * file::MAX_SIZE;

/// One object. It is kept as compact JSON, which takes a tenth of the memory of a tree.
pub(crate) struct Document {
    file: Rc<File>,
    line: usize,
    json: String,
}

struct File {
    name: String,
    text: String,
}

pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<Document>, Failure> {
    let mut documents = Vec::new();
    for path in paths {
        let unreadable = |error: io::Error| Failure::input(format!("{}: {error}", path.display()));
        if path.is_dir() {
            documents.extend(read(&manifests_in(path).map_err(unreadable)?)?);
            continue;
        }
        let (name, text) = match path.as_os_str() == "-" {
            true => ("stdin".to_owned(), file::read_text(io::stdin())),
            false => (
                path.display().to_string(),
                fs::File::open(path).and_then(file::read_text),
            ),
        };
        let mistake = |(line, cause)| Failure::input(format!("{name}:{line}: {cause}"));
        documents.extend(documents_in(name.clone(), text.map_err(unreadable)?).map_err(mistake)?);
    }
    Ok(documents)
}

/// Subfolders and manifests, in order. Hidden entries are passed over, and links to folders, which could loop.
fn manifests_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        let is_manifest = [".yaml", ".yml", ".json"]
            .iter()
            .any(|extension| name.ends_with(extension));
        if !name.starts_with('.')
            && (entry.file_type()?.is_dir() || is_manifest && entry.path().is_file())
        {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// The line of a mistake, and what it is.
type Mistake = (usize, String);

pub(crate) fn documents_in(name: String, text: String) -> Result<Vec<Document>, Mistake> {
    let file = Rc::new(File { name, text });
    let mut documents = Vec::new();
    let mut size = 0;
    let mut add = |line: usize, value: Value| {
        for value in items_of(value) {
            let json = value.to_string();
            size += json.len();
            if size > MAX_EXPANDED {
                return Err((
                    line,
                    "its aliases or lists expand the file past the limit of 128 MiB".to_owned(),
                ));
            }
            if !value.is_object() {
                return Err((
                    line,
                    "this is not a Kubernetes manifest, which starts with apiVersion and kind"
                        .to_owned(),
                ));
            }
            documents.push(Document {
                file: file.clone(),
                line,
                json,
            });
        }
        Ok(())
    };
    for (first_line, part) in parts_of(&file.text) {
        let options = options! {
            budget: budget! { max_nodes: 2_000_000, max_events: 4_000_000, max_documents: usize::MAX, enforce_alias_anchor_ratio: false },
            // kubectl reads YAML 1.1, where 0644 is octal.
            legacy_octal_numbers: true,
            with_snippet: false,
        };
        let line = |within: u64| first_line + usize::try_from(within).unwrap_or_default();
        for parsed in
            serde_saphyr::read_with_options::<_, Spanned<Value>>(&mut part.as_bytes(), options)
        {
            let parsed = parsed.map_err(|error| {
                (
                    line(error.location().map_or(1, |it| it.line())),
                    cause_of(&error),
                )
            })?;
            add(line(parsed.referenced.line()), parsed.value)?;
        }
    }
    Ok(documents)
}

/// kubectl prints and takes JSON objects back to back, which is no YAML as a whole. Each part comes with the count of
/// lines before it.
fn parts_of(text: &str) -> Vec<(usize, &str)> {
    let mut objects =
        serde_json::Deserializer::from_str(text).into_iter::<HashMap<String, IgnoredAny>>();
    let (mut parts, mut lines, mut start) = (Vec::new(), 0, 0);
    while let Some(Ok(_)) = objects.next() {
        let part = &text[start..objects.byte_offset()];
        parts.push((lines, part));
        (lines, start) = (lines + part.matches('\n').count(), objects.byte_offset());
    }
    parts.push((lines, &text[start..]));
    parts
}

fn cause_of(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error::*;
    match error {
        AliasError { error, .. } => cause_of(error),
        Budget { .. } | AliasReplayLimitExceeded { .. } | AliasReplayStackDepthExceeded { .. } => {
            "the document is past a limit: 2,000,000 nodes, 64 levels, or 64 MiB with its aliases expanded".to_owned()
        }
        _ => text::excerpt(&error.to_string()),
    }
}

/// A `List` or a bare array stands for its items, and an empty document for none.
///
/// They come one at a time, since each may get a copy of its list's `apiVersion`, which can be of any size.
fn items_of(mut value: Value) -> Box<dyn Iterator<Item = Value>> {
    let item_kind = value["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"))
        .map(str::to_owned);
    let listed = item_kind
        .as_ref()
        .and_then(|_| value.get_mut("items"))
        .map(Value::take);
    let (items, api_version) = match (listed, value) {
        (Some(Value::Array(items)), mut list) => (items, Some(list["apiVersion"].take())),
        (None, Value::Array(items)) => (items, None),
        (Some(other), _) | (None, other) => (vec![other], None),
    };
    let expand = move |mut item: Value| {
        // The API server's own lists leave the type off their items.
        if let Some(api_version) = &api_version
            && item.is_object()
            && item["kind"].is_null()
        {
            item["apiVersion"] = api_version.clone();
            item["kind"] = item_kind.clone().into();
        }
        if item["kind"] == "List" && item["items"].is_array() {
            items_of(item)
        } else {
            Box::new(std::iter::once(item))
        }
    };
    Box::new(
        items
            .into_iter()
            .filter(|item| !item.is_null())
            .flat_map(expand),
    )
}

/// The API group and kind.
pub(crate) fn type_of(value: &Value) -> (&str, &str) {
    let group = value["apiVersion"]
        .as_str()
        .and_then(|version| version.split_once('/'))
        .map_or("", |(group, _)| group);
    (group, value["kind"].as_str().unwrap_or_default())
}

impl Document {
    pub(crate) fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// `file:line`
    pub(crate) fn location(&self) -> String {
        format!("{}:{}", self.file.name, self.line)
    }

    pub(crate) fn error(&self, cause: impl Display) -> Failure {
        Failure::input(format!(
            "{}: {}",
            self.location(),
            text::excerpt(&cause.to_string())
        ))
    }

    pub(crate) fn metadata(&self, value: &Value) -> Result<Metadata, Failure> {
        let mut metadata = value["metadata"].clone();
        for field in ["annotations", "labels"] {
            for (key, value) in metadata
                .get_mut(field)
                .and_then(Value::as_object_mut)
                .into_iter()
                .flatten()
            {
                match value {
                    Value::String(_) => {}
                    Value::Null => *value = "".into(),
                    _ => return Err(self.unquoted(key, value)),
                }
            }
        }
        Metadata::deserialize(metadata).map_err(|error| self.error(format!("in metadata, {error}")))
    }

    fn unquoted(&self, key: &str, value: &Value) -> Failure {
        let mut from_here = self
            .file
            .text
            .lines()
            .enumerate()
            .skip(self.line.saturating_sub(1));
        let has_key = |line: &str| {
            [":", "\":", "':"]
                .iter()
                .any(|end| line.contains(&format!("{key}{end}")))
        };
        let line = from_here
            .find(|(_, line)| has_key(line))
            .map_or(self.line, |(index, _)| index + 1);
        let key = text::shorten(key, 320);
        let fixed = quoted(&value.to_string());
        let cause = format!(
            "the value of {key} is not a string, so the API server would refuse it: write {key}: {fixed}"
        );
        Failure::input(format!("{}:{line}: {cause}", self.file.name))
    }
}
