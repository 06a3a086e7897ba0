use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kit_plan::Parsed;

use super::*;

fn word(rng: &mut Rng) -> String {
    rng.char('a'..='c').into()
}

fn any_object(rng: &mut Rng, version: u32) -> ObjectMeta {
    let name = word(rng) + &word(rng);
    let namespace = word(rng);
    let owner = OwnerReference { uid: word(rng), ..OwnerReference::default() };
    ObjectMeta {
        uid: Some(format!("{namespace}-{name}-{version}")),
        name: Some(name),
        namespace: Some(namespace),
        resource_version: Some(version.to_string()),
        labels: Some((0..rng.usize(..4)).map(|_| (word(rng), word(rng))).collect()),
        owner_references: rng.bool().then(|| vec![owner]),
        ..ObjectMeta::default()
    }
}

fn any_scope(rng: &mut Rng) -> Scope {
    let expression = |rng: &mut Rng| match rng.u8(..6) {
        0 => Expression::Exists(word(rng)),
        1 => Expression::NotEqual(word(rng), word(rng)),
        2 => Expression::In(word(rng), [word(rng), word(rng)].into()),
        _ => Expression::Equal(word(rng), word(rng)),
    };
    let selector = |rng: &mut Rng| (0..rng.usize(..4)).map(|_| expression(rng)).collect();
    Scope {
        selectors: (0..rng.usize(..3)).map(|_| selector(rng)).collect(),
        owners: (0..rng.usize(..2)).map(|_| word(rng)).collect(),
    }
}

fn flag() -> (Follower, Arc<AtomicBool>) {
    let is_woken = Arc::new(AtomicBool::new(false));
    let shared = is_woken.clone();
    (Follower(Arc::new(move || shared.store(true, Relaxed))), is_woken)
}

fn versions(all: &[Parsed<ConfigMap>]) -> Vec<ObjectMeta> {
    all.iter().map(|it| it.metadata.clone()).collect()
}

#[test]
fn the_index_finds_what_a_scan_finds_and_every_change_of_that_wakes_the_follower() {
    for seed in 0..50 {
        let rng = &mut Rng::with_seed(seed);
        let cache = Informer::<Parsed<ConfigMap>>::parsed().scoped();
        for version in 1..100 {
            let (scope, (follower, is_woken)) = (any_scope(rng), flag());
            let before = versions(&cache.within("a", &scope, Some(&follower)));
            let mut scanned = cache.all_in("a");
            scanned.retain(|it| scope.contains(&**it));
            scanned.sort_by_key(|it| it.metadata.name.clone());
            assert_eq!(before, versions(&scanned), "seed {seed}: {scope:?}");

            let new = any_object(rng, version);
            let old = cache.get_by_key(&kit_plan::key(&new)).map(|it| it.metadata.clone());
            old.iter().for_each(|old| cache.wake_followers(old));
            match old.filter(|_| rng.bool()) {
                Some(old) => cache.remove((&old).into()),
                None => {
                    cache.wake_followers(&new);
                    cache.put(&new.into());
                }
            }
            let after = versions(&cache.within("a", &scope, None));
            assert!(before == after || is_woken.load(Relaxed), "seed {seed}: {scope:?}");
        }
    }
}

#[test]
fn a_label_that_all_share_does_not_make_each_change_wake_everyone() {
    let of_set = |set: &str, name: &str| ObjectMeta {
        name: Some(name.into()),
        namespace: Some("a".into()),
        labels: Some([("cluster".into(), "one".into()), ("set".into(), set.into())].into()),
        ..ObjectMeta::default()
    };
    let cache = Informer::<Parsed<ConfigMap>>::parsed().scoped();
    for (set, name) in [("web", "w"), ("db", "d")] {
        cache.put(&of_set(set, name).into());
    }
    let scope = Scope::selected_by([("cluster", "one"), ("set", "web")].into_iter().collect());
    let (follower, is_woken) = flag();
    assert_eq!(cache.within("a", &scope, Some(&follower)).len(), 1);

    cache.wake_followers(&of_set("db", "d"));
    assert!(!is_woken.load(Relaxed));
    cache.wake_followers(&of_set("web", "w"));
    assert!(is_woken.load(Relaxed));
}
