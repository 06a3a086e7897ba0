//! Servers that one test has finished with, kept for the next. They end with the program.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use crate::ClusterBuilder;
use crate::blank::Blank;
use crate::server::Server;

/// Each takes half a gigabyte.
const MOST: usize = 4;

/// Oldest first.
static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

thread_local! {
    /// A test's tasks may write until its runtime stops, so its server waits here for the thread to end.
    static LEAVING: Leaving = const { Leaving(RefCell::new(None)) };
}

struct Spare {
    server: Server,
    options: ClusterBuilder,
    blank: Blank,
}

struct Leaving(RefCell<Option<Spare>>);

impl Drop for Leaving {
    fn drop(&mut self) {
        let mut spares = spares();
        spares.extend(self.0.take());
        if spares.len() > MOST {
            spares.remove(0);
        }
    }
}

fn spares() -> MutexGuard<'static, Vec<Spare>> {
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A server in use. Dropping it ends the server, unless that is to be kept.
pub(crate) struct Loan {
    server: Option<Server>,
    keep: Option<(ClusterBuilder, Blank)>,
}

impl Loan {
    pub(crate) fn of(server: Server) -> Self {
        Self { server: Some(server), keep: None }
    }

    /// A spare that was started with the same options and could be made blank again.
    pub(crate) async fn of_spare(options: &ClusterBuilder) -> Option<Self> {
        loop {
            let mut spare = {
                let mut spares = spares();
                let index = spares.iter().rposition(|spare| spare.options == *options)?;
                spares.remove(index)
            };
            let restored = spare.blank.restore(&spare.server.components).await;
            match restored.and_then(|()| spare.server.api_server.ensure_running()) {
                Ok(()) => {
                    let keep = Some((spare.options, spare.blank));
                    return Some(Self { server: Some(spare.server), keep });
                }
                Err(error) => eprintln!("starting another API server: {error:#}"),
            }
        }
    }

    /// The next borrower gets the server as it is now.
    pub(crate) async fn keep_for(&mut self, options: &ClusterBuilder) -> Result<()> {
        self.keep = Some((options.clone(), Blank::of(&self.components).await?));
        Ok(())
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // In a panic, ending the programs shows their logs.
        if let (Some(server), Some((options, blank))) = (self.server.take(), self.keep.take())
            && !std::thread::panicking()
        {
            LEAVING.with(|leaving| leaving.0.replace(Some(Spare { server, options, blank })));
        }
    }
}

impl Deref for Loan {
    type Target = Server;

    fn deref(&self) -> &Server {
        self.server.as_ref().unwrap_or_else(|| unreachable!("only `drop` takes it"))
    }
}

impl DerefMut for Loan {
    fn deref_mut(&mut self) -> &mut Server {
        self.server.as_mut().unwrap_or_else(|| unreachable!("only `drop` takes it"))
    }
}
