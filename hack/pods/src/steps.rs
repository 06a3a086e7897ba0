//! For a suite whose steps share one cluster, each beginning where the last left off.

/// Runs each `async fn(site) -> anyhow::Result<()>` in turn, and prints its name and time. A step's
/// error is returned from the enclosing function, with the step's name.
#[macro_export]
macro_rules! steps {
    ($site:expr, $($step:path),+ $(,)?) => {$(
        let start = ::std::time::Instant::now();
        ::anyhow::Context::context($step($site).await, stringify!($step))?;
        println!("ok  {} ({} s)", stringify!($step), start.elapsed().as_secs());
    )+};
}
