//! The few values that were used last.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::Result;
use tenon_types::lock;

pub struct Recent<K, V, const MOST: usize>(Mutex<VecDeque<(K, V)>>);

impl<K, V, const MOST: usize> Default for Recent<K, V, MOST> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V: Clone, const MOST: usize> Recent<K, V, MOST> {
    pub async fn get_or(&self, key: K, make: impl Future<Output = Result<V>>) -> Result<V> {
        let entries = || lock(&self.0);
        let known = entries().iter().find(|(known, _)| *known == key).map(|(_, value)| value.clone());
        let value = match known {
            Some(value) => value,
            None => make.await?,
        };
        let mut entries = entries();
        entries.retain(|(known, _)| *known != key);
        entries.push_front((key, value.clone()));
        entries.truncate(MOST);
        Ok(value)
    }
}
