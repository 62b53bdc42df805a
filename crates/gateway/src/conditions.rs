//! `If-Match` and `If-None-Match`.

use axum::http::{HeaderMap, HeaderName, header};
use chordial::{Condition, Version};

pub(crate) fn etag(version: Version) -> [(HeaderName, String); 1] {
    [(header::ETAG, format!("\"{version}\""))]
}

/// The ETags of one header. Those that are none of ours are left out, since they match nothing.
enum Tags {
    Any,
    Of(Vec<Version>),
}

impl Tags {
    fn of(headers: &HeaderMap, name: HeaderName, takes_weak: bool) -> Option<Tags> {
        let values = headers
            .get_all(&name)
            .into_iter()
            .flat_map(|value| value.to_str().unwrap_or("").split(','));
        let tags: Vec<&str> = values.map(str::trim).collect();
        let version = |tag: &&str| {
            tag.strip_prefix("W/")
                .filter(|_| takes_weak)
                .unwrap_or(tag)
                .trim_matches('"')
                .parse()
                .ok()
        };
        let listed = if tags.contains(&"*") {
            Tags::Any
        } else {
            Tags::Of(tags.iter().filter_map(version).collect())
        };
        headers.contains_key(name).then_some(listed)
    }

    fn has(&self, current: Option<Version>) -> bool {
        current.is_some_and(|current| match self {
            Tags::Any => true,
            Tags::Of(versions) => versions.contains(&current),
        })
    }
}

pub(crate) struct Conditions {
    one_of: Option<Tags>,
    none_of: Option<Tags>,
}

impl Conditions {
    pub fn of(headers: &HeaderMap) -> Conditions {
        Conditions {
            one_of: Tags::of(headers, header::IF_MATCH, false),
            none_of: Tags::of(headers, header::IF_NONE_MATCH, true),
        }
    }

    pub fn are_given(&self) -> bool {
        self.one_of.is_some() || self.none_of.is_some()
    }

    pub fn is_one_of(&self, current: Option<Version>) -> bool {
        self.one_of.as_ref().is_none_or(|tags| tags.has(current))
    }

    pub fn is_none_of(&self, current: Option<Version>) -> bool {
        !self.none_of.as_ref().is_some_and(|tags| tags.has(current))
    }

    /// The same as one condition for the key's owner, if they can be put so.
    pub fn as_one(&self) -> Option<Condition> {
        match (&self.one_of, &self.none_of) {
            (None, None) => Some(Condition::Always),
            (None, Some(Tags::Any)) => Some(Condition::Absent),
            (Some(Tags::Any), None) => Some(Condition::Present),
            (Some(Tags::Of(versions)), None) if let [version] = versions[..] => {
                Some(Condition::Version(version))
            }
            _ => None,
        }
    }
}
