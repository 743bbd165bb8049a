//! A secondary index, which finds cached objects by a key other than their name without scanning them all.

use std::collections::BTreeSet;

use kube::ResourceExt;

/// A function that returns the keys under which to index an object.
pub type Keys<K> = fn(&K) -> Vec<String>;

pub struct Index<K> {
    keys: Keys<K>,
    /// Pairs of a key and an object's name.
    entries: BTreeSet<(String, String)>,
}

impl<K: ResourceExt> Index<K> {
    pub fn new(keys: Keys<K>) -> Self {
        Self { keys, entries: BTreeSet::new() }
    }

    pub fn replace<'a>(&mut self, old: impl IntoIterator<Item = &'a K>, new: impl IntoIterator<Item = &'a K>)
    where
        K: 'a,
    {
        let keys = self.keys;
        let entries = |object: &'a K| keys(object).into_iter().map(|key| (key, object.name_any()));
        for entry in old.into_iter().flat_map(entries) {
            self.entries.remove(&entry);
        }
        self.entries.extend(new.into_iter().flat_map(entries));
    }

    pub fn names(&self, key: &str) -> impl Iterator<Item = &str> {
        let from_key = self.entries.range((key.to_owned(), String::new())..);
        from_key.take_while(move |entry| entry.0 == key).map(|(_, name)| &**name)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_is_found_by_its_present_keys_alone() {
        let pod = |name, key: &str| -> Pod {
            serde_json::from_value(json!({"metadata": {"name": name, "labels": {key: ""}}})).unwrap()
        };
        let mut index = Index::new(|pod: &Pod| pod.labels().keys().cloned().collect());
        index.replace([], [&pod("one", "a"), &pod("two", "a"), &pod("three", "ab")]);
        assert_eq!(Vec::from_iter(index.names("a")), ["one", "two"]);
        index.replace([&pod("one", "a"), &pod("three", "ab")], [&pod("one", "ab")]);
        assert_eq!(Vec::from_iter(index.names("a")), ["two"]);
        assert_eq!(Vec::from_iter(index.names("ab")), ["one"]);
        assert_eq!(index.names("b").count(), 0);
    }
}
