//! The system calls before and after a block's transactions.

use alloy_primitives::{Address, Bytes};
use shadowtest_evm::exec::system_call;
use shadowtest_evm::{Read, Result, noting};
use shadowtest_recording::Block;

use super::BlockExecutor;

impl BlockExecutor<'_> {
    /// Opens a block of upstream's, whose state has these writes already.
    pub(crate) fn open_real(&mut self, block: &Block) -> Result<()> {
        for (key, value) in block.opening_writes(self.env) {
            if self.dirty.has(key) {
                self.dirty.set(key, value, &[], &self.upstream)?;
                self.dirty.heal(key, &self.upstream)?;
            }
        }
        Ok(())
    }

    /// Opens a block that only the fork has.
    pub(crate) fn open_own(&mut self, block: &Block) -> Result<()> {
        let mut writes = block.opening_writes(self.env).into_iter();
        writes.try_for_each(|(key, value)| self.dirty.set(key, value, &[], &self.upstream))
    }

    /// Closes a block of upstream's. A queue without local differences does as it did there.
    pub(crate) fn close_real(&mut self, block: &Block) -> Result<()> {
        for &queue in block.closing_calls(self.env) {
            if self.dirty.touches(queue) {
                let real = system_call(&self.upstream, self.env, queue)?;
                self.settings.allow(&real.unknown)?;
                self.settle(&real.outcome, system_call(&self.state(), self.env, queue))?;
            }
        }
        Ok(())
    }

    /// Closes a block that only the fork has, and returns the requests that each queue gave up.
    pub(crate) fn close_own(&mut self, block: &Block) -> Result<Vec<Bytes>> {
        let queues = block.closing_calls(self.env);
        let dequeue = |&queue| match self.dequeue(queue) {
            // A queue that nobody has used here is no reason to stop mining.
            Err(_) if !self.dirty.touches(queue) => Ok(Bytes::new()),
            requests => requests,
        };
        queues.iter().map(dequeue).collect()
    }

    fn dequeue(&mut self, queue: Address) -> Result<Bytes> {
        let (run, reads) = noting(&self.state(), |state| system_call(state, self.env, queue));
        let run = run?;
        self.settings.allow(&run.unknown)?;
        // Every later block reads these words, and by then upstream may have pruned them.
        for key in reads.iter().filter_map(Read::key) {
            if !self.dirty.has(key) {
                self.dirty.hold(key, &self.upstream)?;
            }
        }
        self.dirty.apply(&run.outcome, &self.upstream)?;
        Ok(run.output)
    }
}
