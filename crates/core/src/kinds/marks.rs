//! Where our marks on an object are kept: in its annotations, but in the status of a Gateway of Istio's.
//!
//! Istio copies a Gateway's annotations to its pods, so each change would restart them. Either way the rest of kvtls
//! reads the marks in [`Object::annotations`], and writes them with [`Object::annotate`].

use serde_json::json;

use super::{Object, Patch};
use crate::{
    annotations::{self as key, Annotations},
    stored::conditions::{self, Condition, Marks},
};

/// What a Gateway has in each of the two places.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Stored {
    annotations: Annotations,
    /// Ours, each with its position.
    conditions: Vec<(usize, Condition)>,
    has_a_status: bool,
    has_conditions: bool,
}

fn mark_keys() -> impl Iterator<Item = &'static str> {
    key::WRITTEN.into_iter().chain([key::PREVIOUS_TLS])
}

fn is_a_mark(key: &str) -> bool {
    mark_keys().any(|mark| mark == key)
}

impl Stored {
    pub(super) fn new(annotations: &Annotations, conditions: Option<&[Condition]>) -> Self {
        let all = conditions.into_iter().flatten().cloned().enumerate();
        Self {
            annotations: annotations.clone(),
            conditions: all.filter(|(_, it)| it.is_ours()).collect(),
            has_a_status: conditions.is_some(),
            has_conditions: conditions.is_some_and(|all| !all.is_empty()),
        }
    }

    /// A write that only moves marks, or clears a place, changes this and nothing that is read.
    pub(super) fn count(&self) -> (usize, usize) {
        (self.annotations.iter().count(), self.conditions.len())
    }

    /// Those of the status, unless it has none.
    fn marks(&self) -> Marks {
        if self.conditions.is_empty() {
            let marks = self.annotations.iter().filter(|(key, _)| is_a_mark(key));
            return marks.map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
        }
        let mut marks = conditions::read(self.conditions.iter().map(|(_, it)| it));
        marks.retain(|key, _| is_a_mark(key) || key == key::REFRESH);
        marks
    }

    /// What people have set, with our marks. A refresh can be asked for in both places, and a change to either counts.
    pub(super) fn as_annotations(&self) -> Annotations {
        let mut all = self.marks();
        for (key, value) in self.annotations.iter().filter(|(key, _)| !is_a_mark(key)) {
            all.entry(key.to_owned()).or_default().push_str(value);
        }
        Annotations::select(&all)
    }

    fn set_conditions(&self, marks: Marks) -> Patch {
        let mut wanted = conditions::write(marks);
        for new in &mut wanted {
            let mut old = self.conditions.iter().map(|(_, old)| old);
            let same = old.find(|old| (&old.r#type, &old.status) == (&new.r#type, &new.status));
            new.last_transition_time = same.and_then(|old| old.last_transition_time);
        }
        let mut patch = Patch::default();
        let is_there = |new: &Condition| self.conditions.iter().any(|(_, old)| old == new);
        if wanted.len() == self.conditions.len() && wanted.iter().all(is_there) {
            return patch;
        }
        if !self.has_a_status {
            patch.set(&["status"], json!({}));
        }
        if !self.has_conditions {
            patch.set(&["status", "conditions"], json!([]));
        }
        for (position, _) in self.conditions.iter().rev() {
            patch.remove(&["status", "conditions", &position.to_string()]);
        }
        for condition in wanted {
            patch.set(&["status", "conditions", "-"], json!(condition));
        }
        patch
    }
}

impl Object {
    /// Whether its marks may take several writes, apart from that of its spec.
    pub fn has_marks_in_its_status(&self) -> bool {
        self.restarts_on_edit
            || self
                .marks
                .as_ref()
                .is_some_and(|it| !it.conditions.is_empty())
    }

    /// The next edit towards these marks, and none for those given `None`. The place where they belong comes first, and
    /// then the other is cleared.
    pub fn annotate(&self, wanted: &[(&str, Option<&str>)]) -> Patch {
        if !self.has_marks_in_its_status() {
            return self.edit_annotations(&self.annotations, wanted.iter().copied());
        }
        let without_a_status = Stored::new(&self.annotations, None);
        let stored = self.marks.as_deref().unwrap_or(&without_a_status);
        let mut marks = stored.marks();
        for (key, value) in wanted {
            match value {
                Some(value) => marks.insert((*key).to_owned(), (*value).to_owned()),
                None => marks.remove(*key),
            };
        }
        let keys = mark_keys();
        let mark = |key| marks.get(key).map(String::as_str);
        if !self.restarts_on_edit {
            let edit = self.edit_annotations(&stored.annotations, keys.map(|key| (key, mark(key))));
            return edit.or(stored.set_conditions(Marks::new()));
        }
        // To remove annotations restarts the pods too, so those from before stay for as long as they do not mislead.
        let old = |key| stored.annotations.raw(key);
        let misleads =
            old(key::HEALTH).is_some() && old(key::HEALTH) != mark(key::HEALTH) || marks.is_empty();
        let outdated = keys.filter(|_| misleads).map(|key| (key, None));
        let clear = self.edit_annotations(&stored.annotations, outdated);
        if marks.is_empty() {
            // Without the conditions, those annotations would count again.
            return clear.or(stored.set_conditions(marks));
        }
        stored.set_conditions(marks).or(clear)
    }

    fn edit_annotations<'a>(
        &self,
        present: &Annotations,
        wanted: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Patch {
        let mut patch = Patch::default();
        for (key, value) in wanted.filter(|(key, value)| present.raw(key) != *value) {
            if patch.is_empty() && !self.has_annotation_map {
                patch.set(&["metadata", "annotations"], json!({}));
            }
            let path = ["metadata", "annotations", key];
            match value {
                Some(value) => patch.set(&path, json!(value)),
                None => patch.remove(&path),
            }
        }
        patch
    }
}
