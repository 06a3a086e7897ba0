//! Something made from certificates, and made again when they change.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::{Error, files::Files};

/// How old a reading may be when a call relies on it.
const FRESH: Duration = Duration::from_millis(500);

type Make<T> = Box<dyn Fn(&Files) -> Result<T, Error> + Send + Sync>;

/// It reads the files when it is used, and compares their contents. That works alike for a swapped
/// link, a rename and a write in place, and needs no task of its own.
#[derive(derive_more::Debug)]
#[debug("Reloading({dir:?})")]
pub struct Reloading<T> {
    dir: PathBuf,
    make: Make<T>,
    last: Mutex<Last<T>>,
}

struct Last<T> {
    good: T,
    /// Good or not, so that a bad set is reported once.
    files: Files,
    read_at: Instant,
}

impl<T: Clone> Reloading<T> {
    /// Fails if `make` refuses the files that `dir` holds now.
    pub fn new(
        dir: &Path,
        make: impl Fn(&Files) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let files = settled(dir, Files::read(dir));
        let last = Last { good: make(&files)?, files, read_at: Instant::now() };
        Ok(Self { dir: dir.into(), make: Box::new(make), last: Mutex::new(last) })
    }

    /// What the last good set of files made, as of a moment ago.
    pub fn recent(&self) -> T {
        self.no_older_than(FRESH)
    }

    /// The same, as of now.
    pub(crate) fn latest(&self) -> T {
        self.no_older_than(Duration::ZERO)
    }

    fn no_older_than(&self, age: Duration) -> T {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if last.read_at.elapsed() >= age {
            last.read_at = Instant::now();
            let files = Files::read(&self.dir);
            if files != last.files {
                last.files = settled(&self.dir, files);
                match (self.make)(&last.files) {
                    Ok(new) => {
                        tracing::info!(dir = %self.dir.display(), "certificates reloaded");
                        last.good = new;
                    }
                    Err(error) => tracing::warn!(%error, "keeping the last good certificates"),
                }
            }
        }
        last.good.clone()
    }
}

/// The kubelet may swap the directory between the reads of two files.
fn settled(dir: &Path, mut files: Files) -> Files {
    for _ in 0..3 {
        if std::mem::replace(&mut files, Files::read(dir)) == files {
            break;
        }
    }
    files
}
