//! One entry: when it is read, what it answers, and whom it wakes.

use super::*;

#[tokio::test(start_paused = true)]
async fn subscribers_share_a_read_in_each_interval_and_are_woken_only_by_news() {
    let (vaults, azure) = start();
    let subscriptions = ["a", "b"].map(|namespace| subscribe(&vaults, "shop/web", namespace));
    assert_eq!(answer(&subscriptions[0]), (None, None));
    pass(0.5).await;
    assert_eq!(
        (azure.reads_of("shop").len(), azure.take_woken()),
        (1, vec![ingress("a"), ingress("b")])
    );

    sleep(5 * INTERVAL).await;
    let reads = azure.reads_of("shop");
    assert!(
        reads.len() >= 6
            && reads[1..]
                .windows(2)
                .all(|pair| (pair[1] - pair[0]).as_secs() == INTERVAL.as_secs())
    );
    assert_eq!(azure.take_woken(), []);

    let renewed = azure.upload();
    sleep(INTERVAL + Duration::from_secs(1)).await;
    assert_eq!(
        (answer(&subscriptions[1]), azure.take_woken().len()),
        ((Some(renewed), None), 2)
    );

    drop(subscriptions);
    let reads = azure.reads_of("shop");
    sleep(5 * INTERVAL).await;
    assert_eq!(azure.reads_of("shop"), reads, "nobody needs it any more");
}

#[tokio::test(start_paused = true)]
async fn an_outage_keeps_the_version_and_a_refusal_withdraws_it() {
    for (fault, keeps_the_version, failure) in [
        (
            Fault::Status(503),
            true,
            VaultFailure::Status {
                status: 503,
                code: None,
            },
        ),
        (Fault::Hang, true, VaultFailure::Timeout),
        (Fault::Status(403), false, VaultFailure::Forbidden(None)),
        (Fault::Status(404), false, VaultFailure::NotFound),
    ] {
        let (vaults, azure) = start();
        let subscription = subscribe(&vaults, "shop/web", "a");
        pass(1.0).await;
        azure.fail("shop", fault);
        sleep(2 * INTERVAL).await;
        let (version, found) = answer(&subscription);
        assert_eq!(
            (version.is_some(), found),
            (keeps_the_version, Some(failure))
        );
        azure.mend();
        sleep(2 * INTERVAL).await;
        assert_eq!(answer(&subscription), (azure.newest(), None));
    }
}

#[tokio::test(start_paused = true)]
async fn one_lost_request_is_no_news_and_retries_slow_down_to_the_interval() {
    let (vaults, azure) = start();
    let _subscription = subscribe(&vaults, "shop/web", "a");
    pass(1.0).await;
    azure.take_woken();
    azure.fail("shop", Fault::Status(500));
    while azure.reads_of("shop").len() < 2 {
        pass(0.25).await;
    }
    assert_eq!(azure.take_woken(), []);
    sleep(10 * INTERVAL).await;
    assert_eq!(azure.take_woken(), [ingress("a")]);
    let reads = azure.reads_of("shop");
    for (pair, expected) in reads[1..]
        .windows(2)
        .zip([1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 120.0, 120.0])
    {
        let share = (pair[1] - pair[0]).as_secs_f64() / expected;
        // The jitter takes up to a half off.
        assert!((0.5..1.01).contains(&share), "{share} of {expected} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_gets_a_read_that_began_after_it_and_at_most_one_a_second() {
    let (vaults, azure) = start();
    let mut subscription = subscribe(&vaults, "shop/web", "a");
    pass(0.1).await;
    let renewed = azure.upload();
    subscription.refresh();
    pass(0.5).await;
    assert!(subscription.is_refreshing());
    pass(0.5).await;
    assert_eq!(
        (subscription.is_refreshing(), answer(&subscription).0),
        (false, Some(renewed))
    );

    azure.take_woken();
    for _ in 0..500 {
        subscription.refresh();
        pass(0.01).await;
    }
    assert!((6..=8).contains(&azure.reads_of("shop").len()));
    assert!(
        azure.take_woken().contains(&ingress("a")),
        "it is answered though nothing has changed"
    );
}
