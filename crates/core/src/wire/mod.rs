//! Every byte that leaves a peer or reaches its disk. `docs/protocol.md` is the specification.
//!
//! No type of the core says how it is encoded. Each has a mirror here, in `values`, `messages`
//! or `rows`, whose order of fields and variants is the format. So renaming or reordering
//! anything in the core changes no byte, and a new field does not compile until it has a place.
//!
//! A mirror's fields never change, and an enum only gains variants, at its end. A new field is an
//! [`Extension`], which earlier releases skip.

/// Gives each type of the core the format of the mirror that is written out after its name.
macro_rules! formats {
    ($($kind:ident $core:path { $($body:tt)* })*) => {$(
        const _: () = {
            use $core as Mirrored;

            #[derive(serde::Serialize, serde::Deserialize)]
            #[serde(remote = "Mirrored")]
            $kind Mirror { $($body)* }

            impl serde::Serialize for Mirrored {
                fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    Mirror::serialize(self, serializer)
                }
            }

            impl<'de> serde::Deserialize<'de> for Mirrored {
                fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    Mirror::deserialize(from)
                }
            }
        };
    )*};
}

/// Gives a type of the core the format of a plain one, for those that check what they are made from.
macro_rules! format_as {
    ($core:ty: $plain:ty, |$value:ident| $to:expr, |$parts:pat_param| $from:expr) => {
        impl serde::Serialize for $core {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $value = self;
                $to.serialize(serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $core {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let $parts = <$plain>::deserialize(from)?;
                let checked: Result<Self, &str> = $from;
                checked.map_err(serde::de::Error::custom)
            }
        }
    };
}

mod codec;
pub(crate) mod format1;
#[cfg(test)]
mod golden;
mod messages;
mod rows;
mod values;
mod versions;

pub use self::{
    codec::{Extension, MAX_ENCODED, Malformed, decode, decode_extended, encode, encode_into},
    versions::Versions,
};
