//! Messages for conditions and Events.

/// Clouds' messages can be whole pages, and an Event holds 1 KiB. They end up in logs and terminals, so
/// they keep no control character but line ends.
pub fn shorten(mut message: String) -> String {
    const LONGEST: usize = 1000;
    if message.len() > LONGEST {
        message.truncate(message.floor_char_boundary(LONGEST));
        message.push('…');
    }
    let is_unfit = |c: char| c.is_control() && c != '\n';
    if message.contains(is_unfit) {
        message = message.replace(is_unfit, " ");
    }
    message
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    const SHOWN: usize = 3;
    let more = items.len().saturating_sub(SHOWN);
    let shown = items.take(SHOWN).collect::<Vec<_>>().join(separator);
    if more == 0 { shown } else { format!("{shown}{separator}and {more} more") }
}
