//! Converts between the engine's private types and the stored ones.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::hash::Hash;

use crate::lookup::Lookup;
use crate::model::{
    Announcement, CloudGroup, DaemonStatus, Name, NodeTemplate, Notice, NoticeKind, Offering,
    Owner, Pod, Resources, RevisionStatus, Uid, Urgency,
};
use crate::{Action, ActionId, Decision, Instant, NodeRef, Reason, Span, Verdict, WallTime};

/// A part of the engine's memory. `restore(x.store())` equals `x`.
pub(crate) trait Store {
    type Stored;

    fn store(&self) -> Self::Stored;
    fn restore(stored: Self::Stored) -> Self;
}

/// Implements [`Store`] field by field, or variant by variant. The compiler checks that the list
/// has every field of both types. Write `own as stored` for a field whose two names differ.
macro_rules! stored_as {
    (struct $own:ident => $stored:ty { $($field:ident $(as $name:ident)?),* $(,)? }) => {
        impl $crate::checkpoint::Store for $own {
            type Stored = $stored;

            fn store(&self) -> $stored {
                $(let $field = $crate::checkpoint::Store::store(&self.$field);)*
                Self::Stored { $($($name:)? $field),* }
            }

            fn restore(Self::Stored { $($($name:)? $field),* }: $stored) -> Self {
                Self { $($field: $crate::checkpoint::Store::restore($field)),* }
            }
        }
    };
    (struct $own:ident($stored:ty)) => {
        impl $crate::checkpoint::Store for $own {
            type Stored = $stored;

            fn store(&self) -> $stored {
                $crate::checkpoint::Store::store(&self.0)
            }

            fn restore(stored: $stored) -> Self {
                Self($crate::checkpoint::Store::restore(stored))
            }
        }
    };
    (enum $own:ident => $stored:ty { $($variant:ident $(($field:ident))?),* $(,)? }) => {
        impl $crate::checkpoint::Store for $own {
            type Stored = $stored;

            fn store(&self) -> $stored {
                match self {
                    $(Self::$variant $(($field))? =>
                        Self::Stored::$variant $(($crate::checkpoint::Store::store($field)))?,)*
                }
            }

            fn restore(stored: $stored) -> Self {
                match stored {
                    $(Self::Stored::$variant $(($field))? =>
                        Self::$variant $(($crate::checkpoint::Store::restore($field)))?,)*
                }
            }
        }
    };
}
pub(crate) use stored_as;

macro_rules! stored_unchanged {
    ($($own:ty),* $(,)?) => {$(
        impl Store for $own {
            type Stored = Self;

            fn store(&self) -> Self {
                Clone::clone(self)
            }

            fn restore(stored: Self) -> Self {
                stored
            }
        }
    )*};
}

// These are public types, which events and decisions carry too.
stored_unchanged! {
    bool, u32, u64, usize, i64, Instant, [Instant; 3], [i64; 5], Span, WallTime, Name, Uid, BTreeSet<Name>,
    BTreeSet<Uid>, Arc<Pod>, Arc<CloudGroup>, Action, ActionId, Announcement,
    DaemonStatus, Decision, NodeRef, NodeTemplate, Notice, NoticeKind, Owner, Reason,
    RevisionStatus, Urgency, Verdict, Offering, Resources, Arc<NodeTemplate>,
}

macro_rules! stored_by_item {
    ($($list:ident),*) => {$(
        impl<T: Store> Store for $list<T> {
            type Stored = Vec<T::Stored>;

            fn store(&self) -> Self::Stored {
                self.iter().map(T::store).collect()
            }

            fn restore(stored: Self::Stored) -> Self {
                stored.into_iter().map(T::restore).collect()
            }
        }
    )*};
}
stored_by_item!(Vec, VecDeque);

impl<T: Store> Store for Option<T> {
    type Stored = Option<T::Stored>;

    fn store(&self) -> Self::Stored {
        self.as_ref().map(T::store)
    }

    fn restore(stored: Self::Stored) -> Self {
        stored.map(T::restore)
    }
}

impl<A: Store, B: Store> Store for (A, B) {
    type Stored = (A::Stored, B::Stored);

    fn store(&self) -> Self::Stored {
        (self.0.store(), self.1.store())
    }

    fn restore((first, second): Self::Stored) -> Self {
        (A::restore(first), B::restore(second))
    }
}

impl<K: Clone + Ord, V: Store> Store for BTreeMap<K, V> {
    type Stored = BTreeMap<K, V::Stored>;

    fn store(&self) -> Self::Stored {
        self.iter().map(|(key, value)| (key.clone(), value.store())).collect()
    }

    fn restore(stored: Self::Stored) -> Self {
        stored.into_iter().map(|(key, value)| (key, V::restore(value))).collect()
    }
}

impl<K: Clone + Hash + Ord, V: Store> Store for Lookup<K, V> {
    type Stored = BTreeMap<K, V::Stored>;

    fn store(&self) -> Self::Stored {
        self.sorted().map(|(key, value)| (key.clone(), value.store())).collect()
    }

    fn restore(stored: Self::Stored) -> Self {
        stored.into_iter().map(|(key, value)| (key, V::restore(value))).collect()
    }
}
