//! Joins reads that overlap into one request.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::OnceCell;

use crate::lookups::lock;

/// Questions that come while a request is under way share the next request. So a scale-up costs a
/// few reads, and yet, unlike with a cache, no answer is older than its question.
pub struct Batcher<Q, A> {
    most_questions: usize,
    open: Mutex<Arc<Batch<Q, A>>>,
    turn: tokio::sync::Mutex<()>,
}

type Batch<Q, A> = (Mutex<Vec<Q>>, OnceCell<Arc<A>>);

impl<Q: Clone, A> Batcher<Q, A> {
    /// One request carries at most this many questions.
    pub fn new(most_questions: usize) -> Self {
        Self { most_questions, open: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }

    /// The answer to a whole batch that includes `question`. When the batch's turn has come, it takes
    /// more questions for `gathering`, and then the `request` of one of its callers runs.
    pub async fn ask<F: Future<Output = A>>(
        &self,
        question: Q,
        gathering: Duration,
        request: impl FnOnce(Vec<Q>) -> F,
    ) -> Arc<A> {
        let batch = self.join(question);
        let (questions, answer) = &*batch;
        let send = async || {
            let _turn = self.turn.lock().await;
            tokio::time::sleep(gathering).await;
            self.close(&batch);
            let questions = lock(questions).clone();
            Arc::new(request(questions).await)
        };
        answer.get_or_init(send).await.clone()
    }

    fn join(&self, question: Q) -> Arc<Batch<Q, A>> {
        let mut open = lock(&self.open);
        if lock(&open.0).len() >= self.most_questions {
            *open = Arc::default();
        }
        lock(&open.0).push(question);
        open.clone()
    }

    fn close(&self, batch: &Arc<Batch<Q, A>>) {
        let mut open = lock(&self.open);
        if Arc::ptr_eq(&open, batch) {
            *open = Arc::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_question_waits_for_the_next_request_that_has_room() {
        let batcher = &Batcher::new(2);
        let ask = |question, after| async move {
            tokio::time::sleep(Duration::from_secs(after)).await;
            let echo = |questions| async {
                tokio::time::sleep(Duration::from_secs(10)).await;
                questions
            };
            batcher.ask(question, Duration::ZERO, echo).await.iter().collect::<String>()
        };
        let answers = tokio::join!(ask('a', 0), ask('b', 1), ask('c', 2), ask('d', 3));
        assert_eq!(<[String; 4]>::from(answers), ["a", "bc", "bc", "d"]);
    }
}
