package flakefix;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.Launcher;
import org.junit.platform.launcher.TagFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** A test is a method, with all its invocations. Jupiter runs methods in the order in which they are selected. */
final class OnPlatform implements Probe.Framework {
    private final Launcher launcher = LauncherFactory.create();

    /** A default orderer, such as the random one, would undo the order. One that a class names for itself stays. */
    private static LauncherDiscoveryRequestBuilder request() {
        return LauncherDiscoveryRequestBuilder.request()
            .configurationParameter("junit.jupiter.testmethod.order.default", " ")
            .configurationParameter("junit.jupiter.testclass.order.default", " ");
    }

    @Override
    public void list(List<Class<?>> classes) {
        LauncherDiscoveryRequestBuilder request = request();
        for (Class<?> each : classes) request.selectors(DiscoverySelectors.selectClass(each));
        if (!Probe.included.isEmpty()) request.filters(TagFilter.includeTags(Probe.included));
        if (!Probe.excluded.isEmpty()) request.filters(TagFilter.excludeTags(Probe.excluded));
        TestPlan plan = launcher.discover(request.build());
        Map<String, Integer> seen = new HashMap<>();
        for (TestIdentifier root : plan.getRoots()) {
            // Vintage keeps JUnit 4's own order, so those tests are left to OnJUnit4.
            if (!root.getUniqueId().equals("[engine:junit-vintage]")) list(plan, root, seen);
        }
    }

    private void list(TestPlan plan, TestIdentifier parent, Map<String, Integer> seen) {
        for (TestIdentifier each : plan.getChildren(parent)) {
            Object source = each.getSource().orElse(null);
            if (source instanceof MethodSource) {
                String id = ((MethodSource) source).getClassName() + "::" + ((MethodSource) source).getMethodName();
                int overload = seen.merge(id, 1, Integer::sum);
                Probe.write("case", "id", overload > 1 ? id + " (" + overload + ")" : id, "key", each.getUniqueId(),
                    "title", each.getDisplayName(), "group", parent.getDisplayName());
            } else {
                list(plan, each, seen);
            }
        }
    }

    @Override
    public void run(Map<String, String> tests) {
        LauncherDiscoveryRequestBuilder request = request();
        for (String key : tests.keySet()) request.selectors(DiscoverySelectors.selectUniqueId(key));
        launcher.execute(request.build(), new Listener(new LinkedHashMap<>(tests)));
    }

    private static final class Listener implements TestExecutionListener {
        private final Map<String, String> waiting;
        private final Map<String, Throwable> failures = new HashMap<>();
        /** For each test with invocations, whether any passed. JUnit calls it a success even if all were skipped. */
        private final Map<String, Boolean> anyPassed = new HashMap<>();

        Listener(Map<String, String> waiting) {
            this.waiting = waiting;
        }

        @Override
        public synchronized void executionStarted(TestIdentifier node) {
            if (waiting.containsKey(node.getUniqueId())) Probe.start(waiting.get(node.getUniqueId()));
        }

        @Override
        public synchronized void executionSkipped(TestIdentifier node, String reason) {
            finish(node, "skipped", null);
        }

        @Override
        public synchronized void executionFinished(TestIdentifier node, TestExecutionResult result) {
            Throwable error = failures.getOrDefault(node.getUniqueId(), result.getThrowable().orElse(null));
            boolean failed = failures.containsKey(node.getUniqueId()) || result.getStatus() == TestExecutionResult.Status.FAILED;
            boolean passed = error == null && anyPassed.getOrDefault(node.getUniqueId(), true);
            finish(node, failed ? "failed" : passed ? "passed" : "skipped", error);
        }

        private void finish(TestIdentifier node, String status, Throwable error) {
            String key = node.getUniqueId();
            List<String> below = new ArrayList<>();
            for (String each : new ArrayList<>(waiting.keySet())) {
                if (key.startsWith(each + "/")) { // one invocation of a parameterized test
                    if (status.equals("failed")) failures.putIfAbsent(each, error);
                    anyPassed.merge(each, node.isTest() && status.equals("passed"), Boolean::logicalOr);
                    return;
                }
                if (each.equals(key)) {
                    Probe.end(waiting.remove(key), status, error);
                    return;
                }
                if (each.startsWith(key + "/") && !status.equals("passed")) below.add(waiting.remove(each));
            }
            Probe.endOfClass(node.getDisplayName(), below, status, error);
        }
    }
}
