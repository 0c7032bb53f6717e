import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** For topics named hosted*, refuses what hosted services do: large messages, and segments. */
public class HostedPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (!topic.topic().startsWith("hosted")) return;
        Map<String, String> configs = topic.configs();
        if (Long.parseLong(configs.getOrDefault("max.message.bytes", "0")) > 8 << 20)
            throw new PolicyViolationException("max.message.bytes is too large");
        if (configs.containsKey("segment.ms") || configs.containsKey("retention.bytes"))
            throw new PolicyViolationException("that cannot be set");
        if (topic.numPartitions() > 8) throw new PolicyViolationException("too many partitions");
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
