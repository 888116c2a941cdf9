//! The thread that follows one source.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::cursor::Batch;
use super::group::Group;
use super::wake::Wake;
use super::{Feed, Shared};

/// How often an idle reader shows that it is alive. It also looks then, for changes that raise no event, as on NFS.
pub const TICK: Duration = Duration::from_secs(30);
/// The rest after a round that read something, so that a busy log is read in batches instead of waking the thread for each line.
const REST: Duration = Duration::from_millis(2);

/// The thread ends when this is dropped.
pub struct Reader {
    // Dropped before the bell, so that the thread finds it gone when it wakes.
    orders: mpsc::Sender<Vec<Arc<Feed>>>,
    bell: Bell,
}

struct Bell(Arc<OwnedFd>);

impl Bell {
    fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.ring();
    }
}

impl Reader {
    pub fn start(shared: Arc<Shared>) -> io::Result<Self> {
        let bell = Arc::new(eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?);
        let ((orders, ordered), heard) = (mpsc::channel(), Arc::clone(&bell));
        std::thread::Builder::new().name("log-reader".into()).spawn(move || follow(&shared, &ordered, &heard))?;
        Ok(Self { orders, bell: Bell(bell) })
    }

    /// Replaces the feeds.
    pub fn serve(&self, feeds: Vec<Arc<Feed>>) {
        let _ = self.orders.send(feeds);
        self.bell.ring();
    }
}

fn follow(shared: &Arc<Shared>, orders: &mpsc::Receiver<Vec<Arc<Feed>>>, bell: &OwnedFd) {
    let (mut groups, mut batch, wake) = (Vec::<Group>::new(), Batch::default(), Wake::new());
    let (mut tick_at, mut has_read) = (Instant::now() + TICK, false);
    loop {
        let _ = rustix::io::read(bell, &mut [0; 8]);
        loop {
            match orders.try_recv() {
                Ok(mut feeds) => {
                    feeds.retain(|feed| !groups.iter().any(|group| group.serves(feed)));
                    groups.extend(Group::gather(shared, feeds));
                    groups.retain_mut(Group::drop_retired);
                }
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return,
            }
        }
        // One batch each, so that a long lookback holds up no probe that has caught up.
        let busy = groups.iter_mut().fold(false, |busy, group| {
            let more = group.step(&mut batch, &wake);
            has_read |= !batch.text.is_empty();
            more | busy
        });
        Group::merge(&mut groups);
        if Instant::now() >= tick_at {
            tick_at = Instant::now() + TICK;
            groups.iter().for_each(Group::show_life);
        }
        if !busy {
            if std::mem::take(&mut has_read) {
                std::thread::sleep(REST);
            }
            let until_tick = tick_at.saturating_duration_since(Instant::now());
            let timeout = groups.iter().filter_map(Group::retry_in).fold(until_tick, Duration::min);
            wake.wait(groups.iter().filter_map(Group::descriptor).chain([bell.as_fd()]), timeout);
        }
    }
}
