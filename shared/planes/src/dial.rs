//! How a reload reaches running threads. Each keeps its own copy of its settings, and picks up a
//! new one when that suits it, so using a setting costs nothing shared.

use std::sync::Arc;

use crossbeam::queue::ArrayQueue;

/// One slot for each thread that follows it. Full: the newer value replaces the older.
#[derive(Debug)]
pub struct Dial<T>(Vec<Arc<ArrayQueue<T>>>);

/// One thread's end of a [`Dial`]. The default one belongs to none, and never has news.
#[derive(Debug)]
pub struct Follower<T>(Option<Arc<ArrayQueue<T>>>);

impl<T> Default for Dial<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Default for Follower<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Clone> Dial<T> {
    pub fn follower(&mut self) -> Follower<T> {
        self.0.push(Arc::new(ArrayQueue::new(1)));
        Follower(self.0.last().cloned())
    }

    pub fn set(&self, value: &T) {
        self.0.iter().for_each(|slot| _ = slot.force_push(value.clone()));
    }

    /// Whether every follower has taken the last value.
    pub fn is_taken(&self) -> bool {
        self.0.iter().all(|slot| slot.is_empty())
    }
}

impl<T> Follower<T> {
    pub fn take(&self) -> Option<T> {
        self.0.as_ref()?.pop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_follower_gets_the_latest_value_once() {
        let mut dial = Dial::default();
        let [quick, slow] = [(); 2].map(|()| dial.follower());
        dial.set(&1);
        assert_eq!((quick.take(), quick.take()), (Some(1), None));
        dial.set(&2);
        assert_eq!(quick.take(), Some(2));
        assert!(!dial.is_taken());
        assert_eq!(slow.take(), Some(2));
        assert!(dial.is_taken());
    }
}
